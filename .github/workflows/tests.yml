name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tox:
    name: ${{ matrix.job }}${{ matrix.site && format(' {0}', matrix.site) || '' }}
    runs-on: ubuntu-latest
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --init --shm-size=1g
    timeout-minutes: ${{ matrix.minutes || 30 }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { job: lint, python: "3.13" }
          - { job: types, python: "3.13" }
          - { job: py311-django52, python: "3.11" }
          - { job: py312-django52, python: "3.12" }
          - { job: py312-django60, python: "3.12" }
          - { job: py312-django61, python: "3.12" }
          - { job: py313-django52, python: "3.13" }
          - { job: py313-django60, python: "3.13" }
          - { job: py313-django61, python: "3.13" }
          - { job: postgresql, python: "3.13" }
          - { job: mariadb, python: "3.13" }
          - { job: mysql, python: "3.13", conda: mysql-server=9, variable: MYSQL_BIN }
          - { job: redis62, python: "3.13", conda: redis-server=6.2, variable: REDIS62_BIN }
          - { job: redis8, python: "3.13", conda: redis-server=8, variable: REDIS8_BIN }
          - { job: valkey, python: "3.13", conda: valkey-server, variable: VALKEY_BIN }
          - { job: cluster, python: "3.13" }
          - { job: oldest, python: "3.11" }
          - { job: packages, python: "3.13" }
          - { job: django-suite, python: "3.13" }
          - { job: django-suite-sqlite, python: "3.13" }
          - { job: benchmarks, python: "3.11", minutes: 45 }
          - { job: rules, python: "3.13", minutes: 45 }
          - { job: mutation, python: "3.13", minutes: 90 }
          - { job: sites, python: "3.13", site: cms }
          - { job: sites, python: "3.13", site: helpdesk }
          - { job: sites, python: "3.13", site: nautobot }
          - { job: sites, python: "3.13", site: pretalx }
          - { job: sites, python: "3.13", site: pretix }
          - { job: sites, python: "3.13", site: wiki }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a test installs the release from history
      - name: Install Debian's servers and browser
        if: matrix.job != 'lint' && matrix.job != 'types'
        env:
          DEBIAN_FRONTEND: noninteractive
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends \
            redis-server postgresql mariadb-server libmariadb-dev pkg-config pgbouncer chromium gettext locales
          localedef -i en_US -f UTF-8 en_US.UTF-8
      - name: Install the job's server from conda-forge
        if: matrix.conda
        uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-root-path: /opt/micromamba
          environment-name: server
          create-args: --channel conda-forge ${{ matrix.conda }}
          init-shell: none
      - name: Tell the job where that server is
        if: matrix.conda
        run: echo "${{ matrix.variable }}=/opt/micromamba/envs/server/bin" >> "$GITHUB_ENV"
      - run: python -m pip install tox
      - run: tox run -e ${{ matrix.job }} ${{ matrix.site && format('-- {0}', matrix.site) || '' }}
        env:
          PYTEST_ADDOPTS: ${{ matrix.job != 'rules' && matrix.job != 'mutation' && '--numprocesses=auto' || '' }}
          TEST_MARKS: slow or not slow
