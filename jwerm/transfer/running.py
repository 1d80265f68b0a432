"""``run``: streams that drift on their own and share what they learn."""

import numpy as np

from jwerm import backends
from jwerm.common.arguments import DeviceChoice, Length
from jwerm.common.progress import running
from jwerm.data.missing import Codes, Missing
from jwerm.errors import TooFewRowsError
from jwerm.online.safeguards.warm_up import rows_to_warm_up
from jwerm.online.screen.outliers import FIRST_TIMES
from jwerm.transfer.base_models import ModelChoice
from jwerm.transfer.checks import require_no_long_gap
from jwerm.transfer.forecaster import Forecaster
from jwerm.transfer.result import Transfer
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import Streams, Times, read_streams, times_of


@backends.collective
def run(
    streams: Streams,
    detector: str = Settings.detector,
    selection: str = Settings.selection,
    window: int = Settings.window,
    *,
    preset: str = "default",
    model: ModelChoice = None,
    time: Times = None,
    delay: Length = 1,
    distance: str = Settings.distance,
    pool: int | None = None,
    sender_filter: bool = Settings.sender_filter,
    drift_threshold: float = Settings.drift_threshold,
    tolerance: float | None = None,
    delta: float = Settings.delta,
    p_threshold: float = Settings.p_threshold,
    mi_threshold: float = Settings.mi_threshold,
    cs_threshold: float = Settings.cs_threshold,
    variance_share: float = Settings.variance_share,
    warm_up: float | None = None,
    missing: Codes = None,
    seed: int = Settings.seed,
    engine: str = "auto",
    devices: DeviceChoice = None,
    progress: bool = True,
) -> Transfer:
    """Forecast every row of every stream, with the models that the others had sent by then.

    This is a `Forecaster` that is given all the rows at once.

    Args:
        streams: A list of ``(X, y)`` with the same features, or a dict of them by name.
        detector: What tells a stream to change its model: ``"adwin"``, ``"repro"`` or ``"awpro"``.
        selection: Which models join the meta-learner: ``"none"`` (all), ``"p-thresh"``,
            ``"mi-thresh"``, ``"cs-thresh"`` or ``"cs-clust"``.
        window: The rows that a model is trained on. It is sent once it has served twice as many.
        preset: ``"default"``, or ``"paper"`` for the method of McKay, Griffiths and Taylor.
        model: The base model: jwerm's own or any scikit-learn regressor. By default
            ``Linear(ridge=1)``, or the paper's linear SVR.
        time: Each stream's times, as a list or as the name of a column of every X. By default,
            the dates that come with the streams; if there are none, they advance row for row.
        delay: How long a target takes to become known, to its own stream and to the others: so
            many of its stream's distinct times, or a duration such as ``"2d"``.
        distance: How models are compared: ``"conceptual"``, ``"predictions"``, or ``"random"`` as
            a control.
        pool: The most models that the default keeps for sharing; 64 unless given.
        sender_filter: Send a model only if none of its cluster has been sent.
        drift_threshold: The R² under which RePro signals drift, and from which a model is reused.
        tolerance: RePro's error tolerance, in the target's units.
        delta: ADWIN's confidence parameter.
        p_threshold: The R² that a model must pass under the three rules with a threshold.
        mi_threshold: The share of mutual information above which MI-Thresh drops one of a pair.
        cs_threshold: The affinity from which CS-Thresh turns a model away.
        variance_share: A model's principal components explain so much of its window.
        warm_up: The paper's forecast for rows that would have none. They are then scored too.
        missing: Numbers that mark a missing value, or ``"none"`` if all are real. One that
            looks so and is not declared is set aside, and refused if it recurs.
        seed: The seed of the base models, and of the random distance.
        engine: ``"auto"``, ``"native"`` or ``"xla"``, for the default's sweeps.
        devices: As in :func:`jwerm.walk_forward`. The default's sweeps over the streams are split;
            detectors, base models and the exchange are not.
        progress: Whether a long run shows a progress bar.

    Returns:
        The forecasts with and without transfer, their metrics, and the models that were shared.

    Raises:
        InputError: If an argument cannot be used, or no stream is long enough to be scored.

    Example:
        >>> from jwerm.simulate import hyperplanes
        >>> result = run(hyperplanes(streams=3, rows=4000), window=30)
        >>> (result.by_stream.rmse / result.by_stream.alone_rmse).round(1).tolist()
        [0.9, 0.9, 0.8]
    """
    forecaster = Forecaster(
        detector=detector,
        selection=selection,
        window=window,
        preset=preset,
        model=model,
        delay=delay,
        distance=distance,
        pool=pool,
        sender_filter=sender_filter,
        drift_threshold=drift_threshold,
        tolerance=tolerance,
        delta=delta,
        p_threshold=p_threshold,
        mi_threshold=mi_threshold,
        cs_threshold=cs_threshold,
        variance_share=variance_share,
        warm_up=warm_up,
        missing=missing,
        seed=seed,
        engine=engine,
        devices=devices,
    )
    return feed(forecaster, streams, time, progress)


def feed(
    forecaster: Forecaster,
    streams: Streams,
    time: Times,
    progress: bool = True,
    allow_gap: bool = True,
) -> Transfer:
    """Start a forecaster with whole streams, which must be long enough to be scored."""
    missing = Missing.checked(forecaster.get_params()["missing"])
    checked, schema = read_streams(streams, time, missing)
    if not allow_gap:
        require_no_long_gap([], times_of(checked), schema)
    longest, window = max(len(stream.learnable) for stream in checked), forecaster.settings.window
    if longest <= window:
        raise TooFewRowsError(
            f"Too few rows: no stream has over {longest:,} with no missing value, and a model is "
            f"trained on {window:,}. Give longer streams or a smaller window."
        )
    with running(len(checked), progress) as bar:
        bar.begin(slice(0, len(checked)))
        result = forecaster.start_with(checked, schema)
    if result.alone is not None and np.isnan(np.concatenate(result.alone)).all():
        raise TooFewRowsError(
            "Too few rows: no stream has a forecast of its own, which takes up to "
            f"{rows_to_warm_up(schema.width):,} complete rows at {FIRST_TIMES} times or more, "
            "besides the delay. Give longer streams or fewer features."
        )
    return result
