"""Tables, columns and cells as users keep them. Nothing here imports pandas, polars or Arrow."""
