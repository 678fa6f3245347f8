from forcefield.cli import main

raise SystemExit(main())
