"""`assertdoc patterns`."""

from pathlib import Path
from typing import Annotated

import typer

from assertdoc.cli.output import Format, emit, tell
from assertdoc.cli.shared_options import FormatOption, OutputOption, PatternsOption
from assertdoc.errors import InputError

app = typer.Typer(help="Browse and check the pattern database.", no_args_is_help=True)


@app.command("list")
def list_entries(
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Add each entry's page.")] = False,
    patterns: PatternsOption = None,
    format: FormatOption = Format.terminal,
    output: OutputOption = None,
) -> None:
    """List every pattern, cause and symptom."""
    from assertdoc.database.loading import load_configured
    from assertdoc.report.pattern_pages import list_document, reference_document

    database = load_configured(patterns)
    data = {
        "patterns": [{"id": p.id, "family": p.family, "title": p.title} for p in database.patterns.values()],
        "causes": [{"id": cause.id, "title": cause.title} for cause in database.causes.values()],
        "symptoms": [{"id": symptom.id, "name": symptom.name} for symptom in database.symptoms.values()],
    }
    emit(reference_document(database) if verbose else list_document(database), data, format, output)


@app.command()
def show(
    id: Annotated[str, typer.Argument(metavar="ID", help="A pattern, cause or symptom.")],
    patterns: PatternsOption = None,
    format: FormatOption = Format.terminal,
    output: OutputOption = None,
) -> None:
    """Show one entry's page."""
    from assertdoc.database.loading import load_configured
    from assertdoc.database.table import suggestion
    from assertdoc.report.pattern_pages import entry_document

    database = load_configured(patterns)
    entry = database.patterns.get(id) or database.causes.get(id) or database.symptoms.get(id)
    if entry is None:
        hint = suggestion(id, [*database.patterns, *database.causes, *database.symptoms])
        raise InputError(f"nothing is called '{id}'{hint or '; see `assertdoc patterns list`'}")
    fields = ("id", "family", "name", "title", "explanation", "causes", "check", "fix", "failing", "fixed")
    data = {field: getattr(entry, field) for field in fields if hasattr(entry, field)}
    emit(entry_document(entry, database), data, format, output)


@app.command()
def check(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="A folder of your own patterns.")] = None,
) -> None:
    """Validate pattern files, and try each against its examples. Exits with 2 if any is wrong."""
    from assertdoc.database.loading import load_configured
    from assertdoc.explain.diagnosis.self_check import problems
    from assertdoc.report.document import Paragraph, prose

    database = load_configured([folder] if folder else None)
    found = list(problems(database))
    for problem in found:
        tell(problem)
    if found:
        raise typer.Exit(2)
    counts = f"{len(database.patterns)} patterns, {len(database.causes)} causes and {len(database.symptoms)} symptoms"
    emit(((Paragraph(prose(f"{counts} are valid, and match their examples.")),),), {})
