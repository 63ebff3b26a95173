"""The surfaces of a click command and of a FastAPI app. Flags and fields are written as keyword parameters."""

import re

import click


def command_surface(command, path):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    positional = [f"*{each.name}" if each.nargs == -1 else _parameter(each.name, each.required) for each in arguments]
    options = [each for each in command.params if isinstance(each, click.Option)]
    flags = [
        _parameter(flag if option.is_flag or option.count else f"{flag} VALUE", option.required)
        for option in options
        for flag in (*option.opts, *option.secondary_opts)
    ]
    variables = {f"${option.envvar}": "" for option in options if option.envvar}
    surface = {f"$ {path}": {"call": _signature([*positional, "/", "*", *flags]), **variables}}
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        surface |= command_surface(subcommand, f"{path} {name}")
    return surface


def route_surface(app):
    # Those that the schema leaves out, such as the web page.
    surface = {
        _route(method, route.path_format): {}
        for route in app.routes
        for method in sorted(getattr(route, "methods", ()))
    }
    document = app.openapi()

    def fields_of(body):
        reference = body.get("content", {}).get("application/json", {}).get("schema", {}).get("$ref", "")
        schema = document.get("components", {}).get("schemas", {}).get(reference.rpartition("/")[2], {})
        return {name: name in schema.get("required", ()) for name in schema.get("properties", ())}

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            given = [each for each in operation.get("parameters", ()) if each["in"] != "path"]
            takes = {f"{each['in']} {each['name']}": each["required"] for each in given}
            takes |= fields_of(operation.get("requestBody", {}))
            members = {"call": _signature(["*", *(_parameter(*each) for each in takes.items())])}
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    members |= {f"gives {name}": "" for name in fields_of(response)}
            surface[_route(method, path)] = members
    return surface


def _route(method, path):
    return f"{method.upper()} {re.sub('{.*?}', '{}', path)}"  # a client never sees the names in a path


def _parameter(name, required):
    return name if required else f"{name}="


def _signature(parts):
    return f"({', '.join(parts)})"
