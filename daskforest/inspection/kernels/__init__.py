"""The arithmetic of each question, on arrays. Nothing here knows of Dask."""
