"""`fetchline providers`: lists the accounts and kinds, and tries one job without Kafka."""

import asyncio
import os
import sys
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter

from fetchline.cli.lists.addresses import as_url
from fetchline.cli.mock_provider import mock
from fetchline.cli.options import Config, Json
from fetchline.cli.screen import print_json, print_table
from fetchline.cli.trial import TrialPrinter, try_job
from fetchline.errors import UsageError
from fetchline.fetchers.providers import catalog
from fetchline.fetchers.providers.capabilities import build_traits
from fetchline.fetchers.providers.keys import read_key_file
from fetchline.fetchers.providers.submits import available_formats
from fetchline.messages.near_matches import suggestion
from fetchline.messages.request import Format, Request
from fetchline.messages.urls import mask_password, parse_url
from fetchline.messages.validation_errors import explain
from fetchline.settings.loading import load_settings
from fetchline.settings.provider import ProviderSettings
from fetchline.settings.section import is_safe_to_quote

app = App(name="providers", help="List the scraping providers, try one job at one of them, or serve a mock.")
app.command(mock)


@app.command(name="list")
def list_providers(*, config: Config = None, json: Json = False) -> None:
    """Show the providers in the settings, and the kinds that there are."""
    accounts = [_describe_provider(*account) for account in load_settings(config).providers.items()]
    kinds = [_describe_provider(None, ProviderSettings(kind=kind)) for kind in catalog.known_kinds()]
    if json:
        for row in (*accounts, *kinds):
            print_json(row)
        return
    if accounts:
        rows = [(r["name"], r["kind"], r["base_url"] or "not set", r["key"]) for r in accounts]
        print_table(("NAME", "KIND", "BASE URL", "KEY"), rows, widest=sys.maxsize)
        print()
    rows = [
        (r["kind"], r["title"], ", ".join(r["can"]) or "-", "yes" if r["verified"] else "no") for r in kinds
    ]
    print_table(("KIND", "SERVICE", "CAN", "MET THE LIVE SERVICE"), rows, widest=sys.maxsize)


@app.command
def test(
    name: str,
    url: str | None = None,
    /,
    *,
    params: str | None = None,
    formats: Annotated[tuple[Format, ...], Parameter(name="--format", negative="", show_default=False)] = (),
    render: Annotated[bool, Parameter(negative="")] = False,
    max_pages: int | None = None,
    job_id: str | None = None,
    wait: float = 300,
    config: Config = None,
    json: Json = False,
) -> int:
    """Run one job at a provider and show each step, with secrets masked. The provider may charge for it.

    Parameters
    ----------
    name
        A name under [providers] in the settings.
    url
        The page to fetch. A provider that takes --params in its place needs none.
    params
        The request's `params`, as JSON.
    formats
        A format to ask for; repeat it for several. Default: the policy's.
    render
        Ask for a browser.
    max_pages
        Make it a site job of at most this many pages.
    job_id
        Poll a job that is already submitted, without paying again.
    wait
        Seconds after which to give up, and cancel the job where the provider can.
    """
    settings = load_settings(config)
    if name not in settings.providers:
        hint = suggestion(name, settings.providers) or "; add one with `kind` and `api_key_env`"
        raise UsageError(f"the settings have no [providers.{name}]{hint}")
    if not 0 < wait <= 1e9:
        raise UsageError("--wait takes a number of seconds above 0")
    crawl = None if max_pages is None else {"max_pages": max_pages}
    fields = {"render": render, "crawl": crawl, "provider_job_id": job_id, "formats": formats or None}
    request = _build_request(url, params, fields)
    # The other accounts' keys are not needed here.
    settings = msgspec.structs.replace(settings, providers={name: settings.providers[name]})
    return 0 if asyncio.run(try_job(settings, name, request, wait, TrialPrinter(json))) else 1


def _build_request(url: str | None, params: str | None, fields: dict[str, Any]) -> Request:
    try:
        href = None if url is None else parse_url(as_url(url)).href
    except ValueError as error:
        raise UsageError(f"cannot fetch {url}: {error}") from None
    try:
        decoded = None if params is None else msgspec.json.decode(params)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--params is not JSON: {error}") from None
    try:
        return msgspec.convert({"url": href, "params": decoded, **fields}, Request)
    except msgspec.ValidationError as error:
        raise UsageError(explain(error, Request)) from None


def _describe_provider(name: str | None, configured: ProviderSettings) -> dict[str, Any]:
    """Returns a row of the list: for an account, or for a kind if `name` is None."""
    description = catalog.load(
        configured.kind, f"providers.{name}", configured.options if name else None
    ).description
    traits, takes = build_traits(description, configured), description.takes
    abilities = {
        "url": takes.url != "no",
        "params": takes.params != "no",
        "render": takes.render,
        "crawl": description.site is not None,
        "cancel": traits.can_cancel,
        "replay keys": traits.replays_keys,
    }
    return {
        "name": name,
        "kind": configured.kind,
        "title": description.title,
        "base_url": mask_password(configured.base_url or description.base_url or "") or None,
        "key": _describe_key(configured, f"providers.{name}"),
        "can": [ability for ability, able in abilities.items() if able],
        "formats": sorted(available_formats(description)),
        "options": {key: option.help for key, option in description.options.items()},
        "verified": description.verified,
    }


def _describe_key(configured: ProviderSettings, section: str) -> str:
    """Says where the account's key comes from, and whether it is there."""
    if configured.api_key_file is not None:
        try:
            read_key_file(configured.api_key_file, f"{section}.api_key_file")
        except UsageError as error:
            return str(error)
        return f"in {configured.api_key_file}"
    if variable := configured.api_key_env:
        shown = variable if is_safe_to_quote(variable) else "its variable"
        return f"{shown} is {'set' if os.environ.get(variable, '').strip() else 'not set'}"
    return "none"
