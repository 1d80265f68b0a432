"""From the user's arrays, frames and Parquet to checked rows."""
