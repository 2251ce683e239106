"""Entry point of `python -m talkover`."""

from talkover.cli.main import main

if __name__ == "__main__":
    main()
