"""What the shell offers after Tab."""

import shlex

from karenina.exceptions import KareninaError


def preset_names() -> list[str]:
    from karenina.storage.dotenv import load_dotenv
    from karenina.storage.presets import list_presets

    try:
        load_dotenv(warns=False)
        # The shell would put a name on the command line unquoted.
        return [name for name in list_presets() if shlex.quote(name) == name]
    except KareninaError:
        return []
