from flask import Flask, request
from timed_work import block

app = Flask(__name__)


@app.post("/predict")
def predict():
    return {"parameters": block(request.json["parameters"])}
