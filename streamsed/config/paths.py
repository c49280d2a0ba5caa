"""Where streamsed keeps things, and the models and recipes that come with it."""

from pathlib import Path

import platformdirs

from streamsed.errors import UsageError, unknown_name


def data_folder() -> Path:
    return platformdirs.user_data_path("streamsed", appauthor=False)


def shipped_folder(name: str) -> Path:
    """`models` or `configs`: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def find_model(name_or_path: str | Path) -> Path:
    """The folder of a shipped model, or of the user's own."""
    path = Path(name_or_path).expanduser()
    shipped = {
        file.parent.name: file.parent for file in shipped_folder("models").glob("*/model.json")
    }
    # A folder that merely shares a shipped name (/home, seen from /) must not hide the model.
    if str(name_or_path) in shipped and not (path / "model.json").exists():
        return shipped[str(name_or_path)]
    if path.is_dir():
        return path
    raise UsageError(f"no such folder, and {unknown_name('model', str(name_or_path), shipped)}")


def find_recipe(name_or_path: str) -> Path:
    """The file of a shipped recipe, or of the user's own."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    shipped = {file.stem: file for file in shipped_folder("configs").glob("recipes/*.toml")}
    if name_or_path in shipped:
        return shipped[name_or_path]
    raise UsageError(f"no such file, and {unknown_name('recipe', name_or_path, shipped)}")
