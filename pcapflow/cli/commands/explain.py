"""`pcapflow explain`."""

import click


@click.command()
@click.argument("names", nargs=-1, metavar="[RULE]...")
@click.option("--markdown", is_flag=True, help="Write Markdown. With no RULE, that is the whole reference page.")
def explain(names: tuple[str, ...], markdown: bool) -> None:
    """Explain a rule: what it sees, what looks the same, and what to change. Alone, list the rules.

    \b
    Example:
      pcapflow explain idle-drop
    """
    from pcapflow.report import explanations
    from pcapflow.rules.catalog import all_rules, rule_names

    wanted = rule_names(names)
    rules = [rule for rule in all_rules() if rule.name in wanted or not names]
    if markdown:
        click.echo(explanations.as_markdown(rules), nl=False)
    else:
        click.echo(explanations.as_text(rules) if names else explanations.as_list(rules))
