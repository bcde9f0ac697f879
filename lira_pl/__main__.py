from lira_pl.cli import main

raise SystemExit(main())
