{% macro get_meta_value(model, meta_key, def_value=none) %}
    {{ return(adapter.dispatch('get_meta_value', 'metadag')(model, meta_key, def_value)) }}
{% endmacro %}


{% macro default__get_meta_value(model, meta_key, def_value) %}
    {% if not execute %}
        {{ return(def_value) }}
    {% endif %}
    {% if meta_key is not string or not meta_key | trim %}
        {% do metadag._fail(metadag._node().name ~ ": get_meta_value needs a key, as in get_meta_value(this, 'owner').") %}
    {% endif %}

    {% set meta = metadag._meta(metadag._node(model)) %}
    {% set found = namespace(value=meta) %}
    {% for key in ([meta_key] if meta_key in meta else meta_key.strip().split('.')) %}
        {% set found.value = found.value.get(key) if found.value is mapping else none %}
    {% endfor %}
    {{ return(def_value if metadag._given(found.value) is none else found.value) }}
{% endmacro %}
