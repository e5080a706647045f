"""One folder a kernel. Each `cases.py` is free of torch, so that Airflow can plan a run."""
