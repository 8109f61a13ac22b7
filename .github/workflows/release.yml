# A tag such as v0.1.0 publishes a binary and a wheel for each platform.
name: Release
on:
  push: { tags: ["v*"] }
permissions: { contents: read }
jobs:
  build:
    strategy:
      matrix:
        include:
          # Linux builds and tests in containers with glibc 2.28, so that the results run on RHEL 8 and anything later.
          - { os: ubuntu-24.04, name: linux-x86_64, container: quay.io/pypa/manylinux_2_28_x86_64 }
          - { os: ubuntu-24.04-arm, name: linux-aarch64, container: quay.io/pypa/manylinux_2_28_aarch64 }
          - { os: macos-latest, name: macos-aarch64 }
          - { os: windows-latest, name: windows-x86_64, suffix: .exe }
    runs-on: ${{ matrix.os }}
    container: ${{ matrix.container }}
    defaults: { run: { shell: bash } }
    # Builds liblzma from source, so that the results do not need the build machine's copy.
    env: { LZMA_API_STATIC: "1" }
    steps:
      - uses: actions/checkout@v7
      - if: ${{ matrix.container }}
        run: |
          curl --proto '=https' --silent --show-error --fail https://sh.rustup.rs | sh -s -- -y --profile minimal
          printf '%s\n' "$HOME/.cargo/bin" /opt/python/cp312-cp312/bin >> "$GITHUB_PATH"
      - if: ${{ !matrix.container }}
        uses: actions/setup-python@v7
        with: { python-version: "3.12" }
      - name: Build
        run: |
          rustup update stable
          cargo build --release --locked
          python -m pip install "maturin>=1.9.4,<2"
          maturin build --release --out dist ${{ matrix.container && '--compatibility manylinux_2_28' || '' }}
      - name: Run both
        run: |
          target/release/stopsell compare scenarios/flights.yaml --out target/from-binary
          python -m pip install --only-binary :all: dist/*.whl
          python -c "import stopsell; stopsell.compare('scenarios/flights.yaml').save('target/from-wheel')"
          cmp target/from-binary/result.json target/from-wheel/result.json
      - name: Pack the binary
        run: |
          cp "target/release/stopsell${{ matrix.suffix }}" .
          tar -czf "dist/stopsell-${{ matrix.name }}.tar.gz" "stopsell${{ matrix.suffix }}" LICENSE docs/font-licence.txt
      - uses: actions/upload-artifact@v7
        with: { name: "${{ matrix.name }}", path: dist }
  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions: { contents: write }
    steps:
      - uses: actions/download-artifact@v8
        with: { merge-multiple: true }
      - run: |
          sha256sum stopsell-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes stopsell-* SHA256SUMS
        env: { GH_TOKEN: "${{ github.token }}" }
