from sage.cli import main

raise SystemExit(main())
