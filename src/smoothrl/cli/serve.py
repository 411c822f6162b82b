"""The command `serve`."""

from typing import Annotated, Any

from typer import Argument, Option

from smoothrl.cli.options import Host, NoTls, TlsCert, TlsKey


def _count(text: str, most: int) -> Any:
    return Option(metavar="N", min=1, max=most, help=text)


def serve(
    model: Annotated[
        str,
        Option(
            "--model",
            metavar="MODEL",
            help="module:callable, a server, a model folder, a LeRobot checkpoint or a run folder.",
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Settings, such as model.kwargs.steps=5."),
    ] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int, Option(metavar="P", min=0, max=65_535, help="0 takes any.")] = 8000,
    precision: Annotated[
        str | None, Option(metavar="P", help="fp32 (the default), fp16, bf16 or int8.")
    ] = None,
    device: Annotated[
        str | None, Option(metavar="D", help="auto (the default), cpu, cuda or cuda:N.")
    ] = None,
    workers: Annotated[int, _count("Copies of the model that infer side by side.", 256)] = 1,
    max_batch: Annotated[int, _count("The most requests in one batch.", 4096)] = 64,
    queue_size: Annotated[int, _count("The most requests that may wait.", 65_536)] = 256,
    max_request_mb: Annotated[
        float, Option(metavar="MIB", min=0.001, max=1024, help="The largest request.")
    ] = 16,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    no_tls: NoTls = False,
) -> None:
    """Serve a model on one port, over openpi's WebSocket protocol and HTTP."""
    from smoothrl.core.settings import read_arguments
    from smoothrl.launch import serving
    from smoothrl.transport.endpoint import Endpoint

    stated = {
        key: value for key, value in {"precision": precision, "device": device}.items() if value
    }
    limits = (workers, max_batch, queue_size, max_request_mb)
    options = serving.Listening(Endpoint(host, port, tls_cert, tls_key, no_tls), *limits)
    serving.serve(model, [read_arguments(overrides or []), {"model": stated}], options)
