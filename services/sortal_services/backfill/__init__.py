"""Labels stored files into Parquet, resumably, on one machine or on Ray."""
