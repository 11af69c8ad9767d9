"""The calendar: a page in Airflow's UI, and a file that stands alone."""
