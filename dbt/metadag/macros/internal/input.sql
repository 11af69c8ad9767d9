{#
  Reading what people type. `label` names the model and the key for the error message.
  Each parser gives none for a value that is absent or blank.
#}

{% macro _fail(message) %}
    {% do exceptions.raise_compiler_error('metadag: ' ~ message) %}
{% endmacro %}


{% macro _given(value) %}
    {% if value is string %}
        {{ return(value | trim or none) }}
    {% endif %}
    {{ return(none if value is undefined else value) }}
{% endmacro %}


{% macro _first_given(candidates) %}
    {% for value, label in candidates if metadag._given(value) is not none %}
        {{ return((value, label)) }}
    {% endfor %}
    {{ return((none, candidates[-1][1])) }}
{% endmacro %}


{% macro _parse_count(value, label, minimum=0, default=none) %}
    {% set value = metadag._given(value) %}
    {% if value is none %}
        {{ return(default) }}
    {% endif %}
    {% if not modules.re.fullmatch('[+]?[0-9]+([.]0{1,2})?', value | string) or value | int < minimum %}
        {% do metadag._fail(label ~ ' is "' ~ value ~ '". Write a whole number, ' ~ minimum ~ ' or more.') %}
    {% endif %}
    {{ return(value | int) }}
{% endmacro %}


{% macro _parse_choice(value, label, choices, default) %}
    {% set choice = metadag._given(value) %}
    {% if choice is none %}
        {{ return(default) }}
    {% endif %}
    {% if choice | lower not in choices %}
        {% do metadag._fail(label ~ ' is "' ~ choice ~ '". Write one of: ' ~ choices | join(', ') ~ '.') %}
    {% endif %}
    {{ return(choice | lower) }}
{% endmacro %}


{% macro _parse_zone(value, label) %}
    {% set name = metadag._given(value) %}
    {{ return(try_or_compiler_error(
        'metadag: ' ~ label ~ ' is "' ~ name ~ '". Write an IANA time zone such as Europe/Berlin.',
        modules.pytz.timezone, 'UTC' if name is none else name
    )) }}
{% endmacro %}


{% macro _parse_moment(value, label, zone, time_allowed=false) %}
    {% set value = metadag._given(value) %}
    {% if value is none %}
        {{ return(none) }}
    {% endif %}
    {% set text = value | string %}
    {% set problem = label ~ ' is "' ~ text ~ '", which ' %}
    {% set mend = '. Write the day as YYYY-MM-DD, such as 2024-02-01.' %}

    {% set words = modules.re.sub('UTC|GMT$', 'Z', text | upper).split() %}
    {% set weekdays = 'MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY'.split() %}
    {% set weekday = metadag._number_of(words[0].rstrip('.,'), weekdays) %}
    {% set found = modules.re.fullmatch(
        '([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})'
        ~ '(?:[ T]+([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.]([0-9]+))?)? *(Z|[+-][0-9]{2}(?::?[0-9]{2})?)?)?',
        metadag._year_first((words[1:] if weekday else words) | join(' '), problem ~ 'is ambiguous' ~ mend)
    ) %}
    {% if not found %}
        {% do metadag._fail(problem ~ 'is not a date' ~ mend) %}
    {% endif %}
    {% set fields = found.groups('0')[:6] | map('int') | list %}
    {% set microseconds = ((found.group(7) or '') ~ '000000')[:6] | int %}
    {% set impossible = 'metadag: ' ~ problem ~ 'is not in the calendar' ~ mend %}
    {% set wall = try_or_compiler_error(impossible, modules.datetime.datetime, *(fields + [microseconds])) %}

    {% if weekday and weekday != wall.isoweekday() %}
        {% do metadag._fail(problem ~ 'is a ' ~ weekdays[wall.weekday()] | title ~ mend) %}
    {% endif %}
    {% if not time_allowed and wall.time() != modules.datetime.time() %}
        {% do metadag._fail(problem ~ 'has a time of day' ~ mend) %}
    {% endif %}

    {# 0001-01-01 and 9999-12-31 stand for "always", and would overflow once a zone is applied. #}
    {% set earliest, latest = metadag._all_time() %}
    {% set wall = [[wall, earliest] | max, latest] | min %}

    {% if time_allowed and found.group(8) %}
        {% set offset = '+0000' if found.group(8) == 'Z' else (found.group(8) | replace(':', '') ~ '00')[:5] %}
        {% set moment = try_or_compiler_error(
            impossible, modules.datetime.datetime.fromisoformat, wall.isoformat() ~ offset[:3] ~ ':' ~ offset[3:]
        ) %}
        {{ return(moment.astimezone(zone)) }}
    {% endif %}
    {{ return(metadag._instant(wall, zone)) }}
{% endmacro %}


{# `text` is in upper case. metadag's Python reads the same spellings. #}
{% macro _year_first(text, if_ambiguous) %}
    {% set day, month, gap = '(?P<day>[0-9]{1,2})(?:ST|ND|RD|TH)?', '(?P<month>[A-Z]{3,})', '[-/., ]' %}
    {% set year, clock = '(?P<year>[0-9]{4}|[0-9]{2})', '(?:,?[T ](?P<clock>.+))?' %}
    {% set months = 'JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER'.split() %}
    {% for order in [
        day ~ '(?: OF)?' ~ gap ~ '*' ~ month ~ gap ~ '*' ~ year,
        month ~ gap ~ '*' ~ day ~ gap ~ '+' ~ year,
        '(?P<year>[0-9]{4})' ~ gap ~ '*' ~ month ~ gap ~ '*' ~ day,
        '(?P<day>[0-9]{1,2})[-/.](?P<month>[0-9]{1,2})[-/.]' ~ year
    ] %}
        {% set found = modules.re.fullmatch(order ~ clock, text) %}
        {% set is_named = found and found.group('month').isalpha() %}
        {% set m = found and (metadag._number_of(found.group('month'), months) if is_named else found.group('month') | int) %}
        {% if m %}
            {% set d = found.group('day') | int %}
            {% if found.group('year') | length < 4 or (not is_named and d != m and d <= 12 and m <= 12) %}
                {% do metadag._fail(if_ambiguous) %}
            {% endif %}
            {% set ymd = [found.group('year')] + ([d, m] if m > 12 else [m, d]) %}
            {{ return((ymd | join('-') ~ ' ' ~ (found.group('clock') or '')) | trim) }}
        {% endif %}
    {% endfor %}
    {{ return(modules.re.sub('^([0-9]{4})([0-9]{2})([0-9]{2})$', '\\1-\\2-\\3', text)) }}
{% endmacro %}


{% macro _number_of(word, names) %}
    {% for name in names %}
        {% if word | length >= 3 and name.startswith(word) %}
            {{ return(loop.index) }}
        {% endif %}
    {% endfor %}
    {{ return(none) }}
{% endmacro %}


{% macro _parse_column(value, label, default=none) %}
    {% set name = metadag._given(value) %}
    {% set name = default if name is none else name %}
    {% if name is none %}
        {{ return(none) }}
    {% endif %}
    {% if not metadag._is_column_name(name) %}
        {% do metadag._fail(label ~ ' is "' ~ name ~ '". Write the plain name of one column, such as created_at.') %}
    {% endif %}
    {{ return(metadag._quote_column(name)) }}
{% endmacro %}


{% macro _parse_sql(value, label) %}
    {% set value = metadag._given(value) %}
    {% if value is not none and value is not string %}
        {% do metadag._fail(label ~ ' is "' ~ value ~ '". Write SQL, as a string.') %}
    {% endif %}
    {{ return(value) }}
{% endmacro %}


{% macro _parse_names(value, label) %}
    {% set value = metadag._given(value) %}
    {% if value is none %}
        {{ return([]) }}
    {% endif %}
    {% set names = [value] if value is string else value %}
    {% if names is mapping or names is not sequence or names | reject('string') | list or '' in names | map('trim') %}
        {% do metadag._fail(label ~ ' is "' ~ value ~ '". Write a name or a list of names.') %}
    {% endif %}
    {{ return(names | map('trim') | list) }}
{% endmacro %}


{% macro _parse_block(value, label) %}
    {% set value = metadag._given(value) %}
    {% if value is not none and value is not mapping %}
        {% do metadag._fail(label ~ ' is "' ~ value ~ '". Write a mapping of keys to values.') %}
    {% endif %}
    {{ return(value or {}) }}
{% endmacro %}
