"""The recipe files of a station."""

from pathlib import Path

from unglint.core.errors import InputError
from unglint.files.images import compute_natural_sort_key
from unglint.inspection.recipe import Recipe, load_recipe


def read_recipes(directory: Path) -> dict[int, tuple[Path, Recipe]]:
    """Return the path and the recipe of each TOML file in `directory`, by recipe number."""
    paths = [path for path in directory.glob("[!.]*") if path.suffix.lower() == ".toml"]
    if not paths:
        raise InputError(f"{directory} holds no recipe. Add a .toml file; `unglint init` writes an example.")
    recipes: dict[int, tuple[Path, Recipe]] = {}
    for path in sorted(paths, key=compute_natural_sort_key):
        recipe = load_recipe(path)
        if recipe.number in recipes:
            other_path = recipes[recipe.number][0]
            raise InputError(f"{path}: number is {recipe.number}, as in {other_path}. Give each recipe its own.")
        recipes[recipe.number] = path, recipe
    return recipes


def select_recipes(directory: Path, number: int | None) -> list[tuple[Path, Recipe]]:
    """Return the recipe with this number, or for None all recipes in order of their numbers."""
    recipes = read_recipes(directory)
    if number is None:
        return [recipes[recipe_number] for recipe_number in sorted(recipes)]
    if number not in recipes:
        raise InputError(f"{directory} has no recipe number {number}. It has {', '.join(map(str, sorted(recipes)))}.")
    return [recipes[number]]
