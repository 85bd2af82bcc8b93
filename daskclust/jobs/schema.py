"""The keys of a job file."""

import functools
import inspect
import operator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    create_model,
    model_validator,
)

from ..engine.budget import parse_limit
from ..errors import InputError
from ..estimator import Estimator
from .algorithms import ALGORITHMS

Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    """A mapping with a fixed set of keys."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _no_stray_truth(cls, values: Any) -> Any:
        # Else `true`, `yes` and `on` would pass for the number 1.
        for key, field in cls.model_fields.items() if isinstance(values, dict) else ():
            if isinstance(values.get(key), bool) and field.annotation is not bool:
                raise ValueError(f"{key} cannot be true or false")
        return values


class Generate(Section):
    """Synthetic data to write at `input.path` if nothing is there."""

    rows: PositiveInt = 100_000
    features: PositiveInt = 16
    clusters: PositiveInt = 8
    seed: int = Field(0, ge=0)


class Input(Section):
    """Where the rows come from."""

    path: Text
    array: Text | None = None
    weights: Text | None = None
    missing_chunks: Literal["error", "fill"] = "error"
    storage_options: dict[str, Any] = Field(default_factory=dict, exclude=True)
    generate: Generate | None = None


class Model(Section):
    """The algorithm and its parameters."""

    algorithm: str

    def build(self) -> Estimator:
        """An estimator that is not yet fitted."""
        return ALGORITHMS[self.algorithm].estimator(**self.model_dump(exclude={"algorithm"}))

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self.build().check_params()
        return self


def _model_section(name: str) -> type[Model]:
    """A section whose keys are the estimator's own parameters."""
    estimator = ALGORITHMS[name].estimator
    parameters = inspect.signature(estimator).parameters
    fields: dict[str, Any] = {key: (p.annotation, p.default) for key, p in parameters.items()}
    fields["algorithm"] = (Literal[name], ...)
    return create_model(estimator.__name__, __base__=Model, **fields)


MODEL_SECTIONS = {name: _model_section(name) for name in ALGORITHMS}
_AnyModel: Any = functools.reduce(operator.or_, MODEL_SECTIONS.values())


class Cluster(Section):
    """Where the work runs. By default, on threads in this process."""

    workers: PositiveInt | None = None
    address: Text | None = None
    threads_per_worker: PositiveInt | None = None
    scratch: Text | None = None
    memory_limit: Annotated[int, BeforeValidator(parse_limit, int | str)] | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.address and (self.workers or self.threads_per_worker):
            raise InputError(
                "address joins a running cluster, so leave out workers and threads_per_worker."
            )
        return self


class Output(Section):
    """The folder of results."""

    path: Text
    extras: list[str] = []
    model: bool = True


class Job(Section):
    """A whole job file."""

    input: Input
    model: Annotated[_AnyModel, Field(discriminator="algorithm")]
    cluster: Cluster = Cluster()
    output: Output

    @model_validator(mode="before")
    @classmethod
    def _empty_sections(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: {} if section is None else section for key, section in value.items()}
        return value

    @model_validator(mode="after")
    def _known_extras(self) -> Self:
        offered = ALGORITHMS[self.model.algorithm].extras
        if unknown := [extra for extra in self.output.extras if extra not in offered]:
            raise InputError(
                f"output.extras: {self.model.algorithm} has no {unknown[0]!r}. "
                f"It offers: {', '.join(offered)}."
            )
        return self
