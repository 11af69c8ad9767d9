{% macro incremental_date_condition(
    model=none, date=none, start_date=none, days_max=none, days_back_from_today=none, column=none
) %}
    {{ return(adapter.dispatch('incremental_date_condition', 'metadag')(
        model, date, start_date, days_max, days_back_from_today, column
    )) }}
{% endmacro %}


{% macro default__incremental_date_condition(model, date, start_date, days_max, days_back_from_today, column) %}
    {% set window = metadag._window(model, {
        'date': date, 'start_date': start_date, 'days_max': days_max, 'days_back_from_today': days_back_from_today,
    }) %}
    {{ return(metadag._window_condition(window, column, window.start, window.end)) }}
{% endmacro %}
