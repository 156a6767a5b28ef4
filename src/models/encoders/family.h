#pragma once

#include <string_view>

#include "models/family.h"

// Models that read a whole text both ways, and generate nothing.
namespace snug {

class PoolingHead;

Family encoder_family();

// Adds the head of its class ForSequenceClassification.
using Classifier = void (*)(const Config& config, PoolingHead& head);
// Null unless it is of this family.
Classifier find_classifier(std::string_view model_type);

void build_bert(const Config& config, ModelBuilder& model);
void build_distilbert(const Config& config, ModelBuilder& model);
void build_modernbert(const Config& config, ModelBuilder& model);
void build_mpnet(const Config& config, ModelBuilder& model);
void build_roberta(const Config& config, ModelBuilder& model);

void classify_bert(const Config& config, PoolingHead& head);
void classify_distilbert(const Config& config, PoolingHead& head);
void classify_modernbert(const Config& config, PoolingHead& head);
void classify_roberta(const Config& config, PoolingHead& head);

}  // namespace snug
