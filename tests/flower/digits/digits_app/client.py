import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits_app.task import loaded, part, scores

app = ClientApp()


@app.train()
def train(message, context):
    model, (images, labels) = loaded(message.content["arrays"]), part(context)
    optimizer = torch.optim.SGD(model.parameters(), context.run_config["learning-rate"], momentum=0.9)
    shuffler = torch.Generator().manual_seed(message.content["config"]["server-round"])
    for _ in range(context.run_config["local-epochs"]):
        for batch in torch.randperm(len(labels), generator=shuffler).split(25):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
    metrics = MetricRecord({"num-examples": len(labels), "loss": loss.item()})
    return Message(
        RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message
    )


@app.evaluate()
def evaluate(message, context):
    images, labels = part(context)
    metrics = scores(loaded(message.content["arrays"]), images, labels) | {"num-examples": len(labels)}
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)
