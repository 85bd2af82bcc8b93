"""Batch jobs: from a job file to an output folder."""
