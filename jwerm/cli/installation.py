"""``jwerm info``."""

import platform
from importlib.metadata import version

import jwerm
from jwerm.cli import devices as spread


@spread.shared
def info(devices: spread.Devices = None) -> None:
    """Show versions, devices and which engine runs."""
    text = describe(spread.read(devices))
    if spread.is_first(devices):
        print(text)


def describe(devices: str | int | None = None) -> str:
    import jax

    from jwerm import backends
    from jwerm.backends import library
    from jwerm.backends.xla import programs

    engine, cpu = backends.choose("auto", devices), library.load("cpu")
    facts = {
        "jwerm": jwerm.__version__,
        "python": platform.python_version(),
        **{name: version(name) for name in ("jax", "jaxlib", "numpy")},
        "devices": ", ".join(f"{device.device_kind} {device.id}" for device in jax.devices()),
        "engine": f"{engine.name} ({engine.detail})",
        "CPU kernels": cpu if isinstance(cpu, str) else ", ".join(library.levels()),
        "CUDA kernel": "built" if library.is_built("cuda") else "not built",
    }
    if retired := programs.retired():
        facts["xla engine"] = f"may be slower, as this XLA lacks {', '.join(retired)}"
    return "\n".join(f"{name:<12}{fact}" for name, fact in facts.items())
