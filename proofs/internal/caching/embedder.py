"""Serve all-MiniLM-L6-v2 as an embeddings API on loopback. `fetch FOLDER` downloads it, and `serve FOLDER` prints the port."""

import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import onnxruntime  # type: ignore[import-untyped]
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2


def serve(folder: Path) -> None:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # requests run side by side
    session = onnxruntime.InferenceSession(str(folder / "onnx/model.onnx"), options)

    @cache
    def embed(text: str) -> tuple[list[float], int]:
        """The mean of the tokens' states, not scaled to length 1, so that the caller has to."""
        ids = [token for token in tokenizer.encode(text).ids if token != 0]  # without padding
        inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        return session.run(None, inputs)[0][0].mean(axis=0).tolist(), len(ids)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            results = [embed(text) for text in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]]
            data = [{"index": i, "embedding": vector} for i, (vector, _) in enumerate(results)]
            body = json.dumps({"model": MODEL, "data": data, "usage": {"prompt_tokens": sum(n for _, n in results)}}).encode()
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    if sys.argv[1] == "fetch":
        snapshot_download(MODEL, allow_patterns=["onnx/model.onnx", "tokenizer.json"], local_dir=sys.argv[2])
    else:
        serve(Path(sys.argv[2]))
