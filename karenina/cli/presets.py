"""`karenina preset`."""

import json
import time

from karenina.cli.prompts import NoAnswerError, confirm
from karenina.cli.settings.description import describe
from karenina.cli.terminal import say, table
from karenina.display import counted
from karenina.exceptions import InputError
from karenina.storage import files
from karenina.storage.presets import find_preset, find_to_delete, list_presets, load_preset, presets_folder


def show_presets() -> None:
    if not (presets := list_presets()):
        say(f'No presets found in the folder "{presets_folder()}". Save one: karenina verify BENCHMARK --interactive')
        return
    times = (time.strftime("%Y-%m-%d %H:%M", time.localtime(files.modified(file))) for file in presets.values())
    table(["name", "modified"], zip(presets, times, strict=True), names=2)
    say(f'\nTotal: {counted(len(presets), "preset")} in the folder "{presets_folder()}".')


def show_preset(name: str) -> None:
    location = find_preset(name)
    config = load_preset(location)
    say(json.dumps(config.to_stored(), indent=2, ensure_ascii=False))
    say(f"\nSummary of {location}", "bold")
    for line in describe(config):
        say(line)


def delete_preset(name: str, *, asks: bool) -> None:
    location = find_to_delete(name)
    try:
        is_wanted = not asks or confirm(f"Delete {location}?", False)
    except NoAnswerError as error:
        raise InputError(f"{error.message}. To delete without being asked, add --yes.") from None
    if is_wanted:
        files.delete(location)
    say(f"{'Deleted' if is_wanted else 'Kept'} {location}.")
