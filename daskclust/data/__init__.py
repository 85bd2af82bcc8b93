"""Inputs as blocks of rows, and results as Zarr stores."""
