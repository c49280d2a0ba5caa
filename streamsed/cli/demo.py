from streamsed.cli import options


def demo(
    speed: options.Speed = 1.0,
    wait_for_subscriber: options.WaitForSubscriber = False,
    notify: options.Notify = None,
    web: options.Web = None,
    model: options.Model = None,
    labels: options.Labels = None,
    sensitivity: options.Sensitivity = None,
    bind: options.Bind = None,
    mqtt: options.Mqtt = None,
    device: options.Device = None,
    engine: options.Engine = None,
    threads: options.Threads = None,
) -> None:
    """Watch the model hear a synthesised scene. Needs no microphone."""
    from streamsed.audio.sources.choice import NamedSource
    from streamsed.audio.sources.playback import Playback
    from streamsed.cli.serving import serve
    from streamsed.detection.settings import gather
    from streamsed.training.synthesis.demo import demo_scene

    settings = gather(
        None,
        model=model,
        labels=labels,
        sensitivity=sensitivity,
        bind=bind,
        mqtt=mqtt,
        notify=notify,
        web=web,
        device=device,
        engine=engine,
        threads=threads,
    )
    scene = demo_scene()
    source = NamedSource(
        "demo", Playback(lambda: [scene], speed, settings.model.spec.slice_samples)
    )
    serve(settings, [source], wait_for_subscriber, "a synthesised scene, heard by the real model")
