"""Passes over blocks of rows as Dask graphs, within a memory budget. It knows no algorithm."""
