"""`workbench calibrate` and `workbench locate`."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.common import (
    FormatOption,
    OutputOption,
    SourceArgument,
    app,
    progress_bars,
    protect_inputs,
    save_result,
)


@app.command()
def calibrate(
    source: SourceArgument,
    output: OutputOption,
    thickness: Annotated[float | None, typer.Option(help="The crystal's thickness in mm.")] = None,
    material: Annotated[
        str | None, typer.Option(help="LYSO, LSO, BGO, NaI, CsI, GAGG, LaBr3, YAP or a formula.")
    ] = None,
    density: Annotated[float | None, typer.Option(help="In g/cm3; a formula needs it.")] = None,
    attenuation: Annotated[float | None, typer.Option(help="In 1/mm, in place of the material.")] = None,
    energy: Annotated[float | None, typer.Option(help="The source's line in keV; 511 by default.")] = None,
    method: Annotated[str, typer.Option(help="joint, paper, embedding or 2d.")] = "joint",
    window: Annotated[
        tuple[float, float] | None, typer.Option(help="Low and high, in multiples of the photopeak.")
    ] = None,
    sensors: Annotated[
        str | None, typer.Option(help="The face that is read: back, entrance or both.")
    ] = None,
    format: FormatOption = None,
) -> None:
    """Learn a monolithic camera's 3-D response from a pencil-beam scan."""
    import workbench as wb

    protect_inputs(output, source)
    with progress_bars():
        model = wb.calibrate(
            wb.read_events(source, format), thickness, attenuation, energy, method,
            material=material, density=density, window=window, sensors=sensors,
        )  # fmt: skip
    lines = [
        f"{model.attrs['method']} model of {model.sizes['detector']} channels from {model.sizes['beam']} beams, "
        f"on {model.sizes['i']} x {model.sizes['j']} x {model.sizes['k']} nodes",
        model[["cut_removed", "cut_remaining"]]
        .to_pandas()
        .set_axis(["removed", "left"], axis=1)
        .rename_axis(None)
        .to_string(),
    ]
    if "held_out_error" in model:
        error = model["held_out_error"].sel(round=model.attrs["kept_round"])
        lines.append(f"Held-out events land {error:.2f} mm from their beam on average.")
    save_result(model, output, "\n".join(lines))


@app.command()
def locate(
    calibration: Annotated[Path, typer.Argument(help="A saved forward model or crystal map.")],
    source: SourceArgument,
    output: OutputOption,
    method: Annotated[
        str | None, typer.Option(help="For a camera: continuous, exhaustive or centroid.")
    ] = None,
    format: FormatOption = None,
) -> None:
    """Give each event its position, or its crystal, and its energy."""
    import workbench as wb

    protect_inputs(output, calibration, source)
    with progress_bars():
        found = wb.locate(calibration, wb.read_events(source, format), method)
    save_result(
        found, output, f"Located {int((found['status'] == 0).sum()):,} of {found.sizes['event']:,} events."
    )
