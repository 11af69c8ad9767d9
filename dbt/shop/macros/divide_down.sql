{# Whole-number division. `/` does that on Postgres, but gives a float on DuckDB. #}
{% macro divide_down(dividend, divisor) -%}
    cast(({{ dividend }}) {{ '//' if target.type == 'duckdb' else '/' }} ({{ divisor }}) as integer)
{%- endmacro %}
