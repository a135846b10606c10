from pathlib import Path

from plotly.offline import get_plotlyjs
from setuptools import setup

# The report needs only Plotly's script. Taking that along spares users the 65 MB of Plotly's Python.
Path("kubeflow_adapter/render/page/plotly.min.js").write_text(get_plotlyjs(), encoding="utf-8")
setup()
