"""`python -m symloss` is the command `symloss`."""

from symloss.cli import main

if __name__ == "__main__":
    main()
