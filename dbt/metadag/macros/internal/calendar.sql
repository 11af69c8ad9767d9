{#
  A moment is a datetime with an offset, so it is both an instant and a wall-clock time in the model's zone.
  Hours are stepped on the instant and everything longer on the wall clock, so a day may hold 23 or 25 hours.
#}

{% macro _all_time() %}
    {{ return((modules.datetime.datetime(1900, 1, 1), modules.datetime.datetime(2200, 1, 1))) }}
{% endmacro %}


{% macro _instant(wall, zone, repeated='first') %}
    {% set readings = [zone.localize(wall, is_dst=true), zone.localize(wall, is_dst=false)] | sort %}
    {% set real = [] %}
    {% for reading in readings if zone.normalize(reading).replace(tzinfo=none) == wall %}
        {% do real.append(reading) %}
    {% endfor %}
    {# Where the clocks skip this time, the later reading is the instant at which they jump. #}
    {{ return(real[0] if real and repeated == 'first' else readings[-1]) }}
{% endmacro %}


{% macro _floor(moment, grain, zone) %}
    {% if grain == 'hour' %}
        {{ return(zone.normalize(moment).replace(minute=0, second=0, microsecond=0)) }}
    {% endif %}
    {{ return(metadag._instant(modules.datetime.datetime(
        moment.year, 1 if grain == 'year' else moment.month, moment.day if grain == 'day' else 1
    ), zone)) }}
{% endmacro %}


{% macro _ceiling(moment, grain, zone) %}
    {% set floor = metadag._floor(moment, grain, zone) %}
    {{ return(floor if floor == moment else metadag._shift(floor, 1, grain, zone)) }}
{% endmacro %}


{% macro _shift(moment, count, unit, zone) %}
    {% if count == 0 %}
        {{ return(moment) }}
    {% elif unit in ('second', 'minute', 'hour') %}
        {{ return(zone.normalize(moment + modules.datetime.timedelta(**{unit ~ 's': count}))) }}
    {% endif %}
    {% set wall = moment.replace(tzinfo=none) %}
    {% if unit == 'day' %}
        {# A count such as 9999999 means "no limit", and must not run off the calendar. #}
        {% set days = [[count, -150000] | max, 150000] | min %}
        {{ return(metadag._instant(wall + modules.datetime.timedelta(days=days), zone)) }}
    {% endif %}
    {% set months = wall.year * 12 + wall.month - 1 + count * (12 if unit == 'year' else 1) %}
    {{ return(metadag._instant(wall.replace(year=[months // 12, 2] | max, month=months % 12 + 1), zone)) }}
{% endmacro %}


{% macro _show(moment, grain) %}
    {{ return(moment.isoformat(' ') if grain == 'hour' else moment.date().isoformat()) }}
{% endmacro %}


{% macro _show_range(start, end, settings) %}
    {% set last = metadag._shift(end, -1, 'hour' if settings.grain == 'hour' else 'day', settings.zone) %}
    {{ return(metadag._show(start, settings.grain) ~ '..' ~ metadag._show(last, settings.grain)) }}
{% endmacro %}
