from kernelwatch_airflow.embedded.keeper import main

raise SystemExit(main())
