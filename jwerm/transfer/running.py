"""``run``: streams that drift on their own and share what they learn."""

from itertools import count

from jwerm import backends
from jwerm.common.arguments import DeviceChoice
from jwerm.common.progress import report, running
from jwerm.errors import InputError, TooFewRowsError
from jwerm.transfer import default, exchange, meta
from jwerm.transfer.base_models import FitFunction, ModelChoice, learner
from jwerm.transfer.detectors import detect
from jwerm.transfer.history import ModelHistory
from jwerm.transfer.models import StreamModel
from jwerm.transfer.result import StreamForecasts, Transfer
from jwerm.transfer.settings import Settings
from jwerm.transfer.streams import SortedStream, StreamError, Streams, Times, read_streams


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
    seed: int = Settings.seed,
    engine: str = "auto",
    devices: DeviceChoice = None,
    progress: bool = True,
) -> Transfer:
    """Forecast every row of every stream, with the models that the others had sent by then.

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
    settings = Settings.of(
        preset,
        detector=detector,
        selection=selection,
        window=window,
        model=model,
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
        seed=seed,
    )
    backends.choose(engine, devices)
    checked = read_streams(streams, time)
    longest = max(len(stream.learnable) for stream in checked)
    if longest <= settings.window:
        raise TooFewRowsError(
            f"Too few rows: no stream has over {longest:,} with no missing value, and a model is "
            f"trained on {settings.window:,}. Give longer streams or a smaller window."
        )
    learn = learner(settings.model, settings.seed)
    histories = []
    with running(2 * len(checked), progress) as bar:
        for at, stream in enumerate(checked):
            bar.begin(slice(at, at + 1))
            histories.append(local_history(stream, learn, settings))
        bar.begin(slice(len(checked), 2 * len(checked)))
        return share(checked, histories, settings, engine, devices)


def local_history(stream: SortedStream, learn: FitFunction, settings: Settings) -> ModelHistory:
    """Run the detector on one stream. It sees no other, so transfer never changes what it does."""
    try:
        return detect(
            stream.X[stream.learnable],
            stream.y[stream.learnable],
            settings.detector,
            learn,
            window=settings.window,
            threshold=settings.drift_threshold,
            tolerance=settings.tolerance,
            delta=settings.delta,
            scale_free=not settings.as_published,
            original=settings.as_published,
        )
    except InputError as error:
        raise StreamError(stream.name, str(error)) from error


def share(
    streams: list[SortedStream],
    histories: list[ModelHistory],
    settings: Settings,
    engine: str = "auto",
    devices: DeviceChoice = None,
) -> Transfer:
    """Do the rest of a run, once each stream's own models are known."""
    numbers = count()
    models = [
        [StreamModel(next(numbers), origin, stream, local, settings) for local in history.models]
        for origin, (stream, history) in enumerate(zip(streams, histories, strict=True))
    ]
    sent, calculations = exchange.send(models, settings)
    by_stream = list(zip(streams, histories, models, strict=True))
    outcomes = []
    if settings.as_published:
        kept = [each.model for each in sent]
        for at, (stream, history, own) in enumerate(by_stream):
            report(at / len(streams))
            received = exchange.ReceivedModels(sent, at, settings)
            found = meta.paper_forecasts(stream, history, own, received, settings)
            calculations[at] += received.pool.calculations
            outcomes.append(StreamForecasts(found.combined[:, 0], None, found))
    else:
        shared = exchange.SharedModels(sent, len(streams), settings)
        kept = shared.pool.models
        calculations += shared.calculations
        adaptive = default.adaptive_forecasts(streams, engine, devices)
        runner = backends.choose(engine, devices)
        for at, (stream, history, own) in enumerate(by_stream):
            report(at / len(streams))
            columns = adaptive[at].columns
            found = meta.default_forecasts(stream, history, own, shared, settings, columns)
            forecast = default.mixed(stream, adaptive[at], found.combined, runner)
            outcomes.append(StreamForecasts(forecast, adaptive[at].alone, found))
    return Transfer(streams, settings, outcomes, models, sent, kept, calculations)
