"""Put the broker's OpenAPI document, as Markdown, in the place of a marker in a page."""

from nova_gpu.broker.api import openapi

MARKER = "<!-- openapi -->"


def setup(app):
    app.connect("source-read", _fill)
    return {"parallel_read_safe": True}


def _fill(app, name, source):
    if MARKER in source[0]:
        app.env.note_reread()
        source[0] = source[0].replace(MARKER, "\n".join(_document(openapi.document())))


def _document(document):
    yield "## Calls"
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"\n### `{method.upper()} {path}`\n"
            yield from _operation(operation)
    yield "\n## Objects"
    for name, schema in document["components"]["schemas"].items():
        yield f"\n(object-{name})=\n### {name}\n"
        yield from _fields(schema)


def _operation(operation):
    yield f"{' '.join(operation['summary'].split())} {operation['description']}\n"
    for parameter in operation["parameters"]:
        if parameter["in"] == "query":
            yield f"- `?{parameter['name']}=`: {parameter['description']}"
    for status, response in operation["responses"].items():
        if status != "default":
            body = _type(_schema(response)) if "content" in response else "no body"
            yield f"- Answers {status} with {body}.\n"
    if "requestBody" in operation:
        yield "It takes:\n"
        yield from _fields(_schema(operation["requestBody"]))


def _schema(message):
    return next(iter(message["content"].values()))["schema"]


def _fields(schema):
    yield "| field | type | meaning |\n|---|---|---|"
    for name, field in schema["properties"].items():
        optional = "" if name in schema.get("required", ()) else ", optional"
        kind = "object" if len(field.get("properties", ())) > 5 else _type(field)
        yield f"| `{name}` | {kind}{optional} | {field.get('description', '')} |"


def _type(schema):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#object-{name})"
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join("null" if each is None else f"`{each}`" for each in schema["enum"])
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "properties" in schema:
        fields = (f"`{name}`: {_type(field)}" for name, field in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    if "maximum" in schema:
        return f"{schema['type']} from {schema.get('minimum', 0)} to {schema['maximum']}"
    return schema.get("format") or schema.get("type", "any")
