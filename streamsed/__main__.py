"""The entry point."""

import signal


def main() -> None:
    # Before the slow imports: a SIGHUP that comes while a daemon starts must wait for its handler.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from streamsed.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
