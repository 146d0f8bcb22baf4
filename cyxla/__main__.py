"""`python -m cyxla` is the `cyxla` command."""

from cyxla.cli import main

raise SystemExit(main())
