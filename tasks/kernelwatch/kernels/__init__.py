"""One folder a kernel. Each `op.py`, with all that it imports, is free of torch, so that Airflow can plan a run."""
