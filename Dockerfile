# The base image installs packages.txt and requirements.txt, then copies this folder in.
FROM astrocrpublic.azurecr.io/runtime:3.3-9-python-3.12

# include/ is not on the Python path, and Airflow finds the plugins through the package's entry points.
USER root
RUN python -m pip install --no-cache-dir --no-deps --editable .
USER astro

ENV DO_NOT_TRACK=1 \
    SCARF_ANALYTICS=false \
    DBT_SEND_ANONYMOUS_USAGE_STATS=false \
    AIRFLOW__COSMOS__ENABLE_TELEMETRY=false

# With the manifests in the image, importing a DAG runs no dbt. Parsing needs no database.
RUN for project in scooters shop; do \
        (cd "dbt/$project" && dbt deps && dbt parse) || exit 1; \
    done
