"""`gpuvitals ack`."""

import json
from typing import Any

import click

from gpuvitals.cli.client import ask
from gpuvitals.cli.options import control_flags, json_flag


@click.command("ack")
@click.argument("cards", nargs=-1)
@json_flag
@control_flags
def command(cards: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Clear the verdicts of CARDS until there is new evidence.

    A card is its number, its UUID or its bus id, and `all` is every card. It can be left out when
    only one card has a verdict.
    """
    answer = ask(flags, "ack", cards=cards)
    if as_json:
        click.echo(json.dumps(answer))
        return
    for card in answer["cards"]:
        was = "had no verdict" if card["was"] == "none" else f"is cleared of {card['was']}"
        click.echo(f"GPU {card['gpu']} ({card['uuid']}) {was}.")
    if not answer["cards"]:
        click.echo("No card has a verdict.")
