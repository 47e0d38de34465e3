"""An editor in small: appends each key to ./notes, calls fsync, and echoes the key."""

import os
import tty


def main() -> None:
    notes = os.open("notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    tty.setraw(0)
    os.write(1, b">")
    while key := os.read(0, 1):
        os.write(notes, key)
        os.fsync(notes)
        os.write(1, key)


if __name__ == "__main__":
    main()
