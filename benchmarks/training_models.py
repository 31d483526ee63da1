"""The models of training.py, as a user would write them."""

from torch import nn


def two_hidden():
    layers = nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def with_dropout():
    layers = nn.Linear(784, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)
    return nn.Sequential(nn.Flatten(), *layers)


class RowReader(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(28, 128, batch_first=True), nn.Linear(128, 10)

    def forward(self, images):
        return self.head(self.lstm(images[:, 0])[0][:, -1])


def resnet18():
    from torchvision import models

    module = models.resnet18(num_classes=10)
    module.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    return module
