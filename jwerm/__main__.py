"""``python -m jwerm`` is the ``jwerm`` command."""

from jwerm.cli import main

if __name__ == "__main__":
    main()
