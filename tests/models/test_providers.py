from langchain.chat_models.base import _BUILTIN_PROVIDERS

from karenina.models.providers import PROVIDERS


def test_the_providers_are_langchains():
    theirs = {name: module.partition(".")[0] for name, (module, *_) in _BUILTIN_PROVIDERS.items()}
    assert {name: module for name, (module, _) in PROVIDERS.items()} == theirs
