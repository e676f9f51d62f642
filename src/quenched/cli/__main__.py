"""`python -m quenched.cli`, which a job can run without the environment on its PATH."""

from quenched.cli import main

if __name__ == "__main__":
    main()
