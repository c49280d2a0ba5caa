"""All that programs and users rely on, as plain data. Each release freezes what this returns."""

import inspect

import msgspec
import typer

import streamsed
from streamsed.cli.main import app


def commands():
    """{command: {flag or argument: [whether it is required, its choices]}}"""
    root = typer.main.get_command(app)
    return {
        name: {
            spelling: [parameter.required, list(getattr(parameter.type, "choices", []))]
            for parameter in command.params
            for spelling in parameter.opts
        }
        for name, command in {"": root, **root.commands}.items()
    }


def python_api():
    """{callable: [[parameter, its kind, its default]]}"""
    detector = streamsed.Detector
    callables = [streamsed.detect, streamsed.subscribe, streamsed.Event, detector]
    callables += [detector.push, detector.flush, detector.reset]
    return {
        item.__qualname__: [
            [name, parameter.kind.name, repr(parameter.default)]
            for name, parameter in inspect.signature(item).parameters.items()
        ]
        for item in callables
    }


def plain(value):
    return msgspec.json.decode(msgspec.json.encode(value))
