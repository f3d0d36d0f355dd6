from blackbox_mcts.cli.main import main

raise SystemExit(main())
