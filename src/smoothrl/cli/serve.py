"""The command `serve`."""

from typing import Annotated

from smoothrl.cli.options import Accept, Host, NoTls, TlsCert, TlsKey, argument, option


def serve(
    model: Annotated[
        str,
        option(
            "MODEL",
            "module:callable, a server, a model folder, a LeRobot checkpoint or a run folder.",
            "--model",
        ),
    ],
    overrides: Annotated[
        list[str] | None, argument("[KEY=VALUE]...", "Settings, such as model.kwargs.steps=5.")
    ] = None,
    version: Annotated[
        str | None, option("N|base", "Of a run folder. Default: the deployed one.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Annotated[int, option("P", "0 takes any.", min=0, max=65_535)] = 8000,
    precision: Annotated[
        str | None, option("P", "fp32 (the default), fp16, bf16, int8 or int4.")
    ] = None,
    device: Annotated[str | None, option("D", "auto (the default), cpu, cuda or cuda:N.")] = None,
    workers: Annotated[
        int, option("N", "Copies of the model that infer side by side.", min=1, max=256)
    ] = 1,
    max_batch: Annotated[int, option("N", "The most requests in one batch.", min=1, max=4096)] = 64,
    queue_size: Annotated[
        int, option("N", "The most requests that may wait.", min=1, max=65_536)
    ] = 256,
    max_request_mb: Annotated[
        float, option("MIB", "The largest request.", min=0.001, max=1024)
    ] = 16,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    no_tls: NoTls = False,
    accept_changes: Accept = False,
) -> None:
    """Serve a model on one port, over openpi's WebSocket protocol and HTTP."""
    from smoothrl.config.settings import read_arguments
    from smoothrl.serving.service import Service
    from smoothrl.transport.endpoint import Endpoint
    from smoothrl.workflows import serving

    stated = {}
    if precision:
        stated["precision"] = precision
    if device:
        stated["device"] = device
    endpoint = Endpoint(host, port, tls_cert, tls_key, no_tls)
    service = Service(queue_size, max_batch, int(max_request_mb * 2**20))
    layers = [read_arguments(overrides or []), {"model": stated}]
    serving.serve(model, layers, endpoint, service, workers, accept_changes, version)
