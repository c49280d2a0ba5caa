from streamsed.plumbing.escaping import printable


def devices() -> None:
    """List the microphones that `listen mic:NAME` can take."""
    from streamsed.audio.sources.microphone import choose_device, input_devices
    from streamsed.audio.sources.portaudio import import_sounddevice

    found = input_devices(import_sounddevice())
    default = choose_device(found, "")
    for device in found:
        print(
            f"{'*' if device == default else ' '} {printable(device.name)}  (channels: "
            f"{device.channels}, {device.sample_rate} Hz)"
        )
    print("* is the default; any part of a name selects a device")
